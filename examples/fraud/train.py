"""Fits a fraud model on a DataFrame of synthetic card payments, and writes it beside this file.

    pip install pandas scikit-learn xgboost && python train.py
    infermux serve fraud.ubj &
    python client.py
    infermux score fraud.ubj payments.csv --output scores.csv --keep payment_id

The file holds the columns' names, types and categories, so the server needs no settings and no Python.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from xgboost import XGBClassifier

HERE = Path(__file__).parent


def payments(count: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The payments, and which of them are fraud."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "payment_id": [f"p{seed}-{row:05}" for row in range(count)],
            "amount": random.lognormal(3.5, 1.2, count).round(2),
            "account_age_days": random.exponential(400, count).round(),
            "payments_last_hour": random.poisson(0.6, count),
            "card_present": random.random(count) < 0.6,
            "merchant": pd.Categorical(random.choice(["electronics", "fuel", "grocery", "travel"], count)),
        }
    )
    # A guest has no account, and some terminals send no merchant type.
    frame.loc[random.random(count) < 0.08, "account_age_days"] = np.nan
    frame.loc[random.random(count) < 0.03, "merchant"] = np.nan
    risk = (
        np.log(frame["amount"])
        + 2 * (frame["account_age_days"].fillna(0) < 30)
        + frame["payments_last_hour"]
        - 2.5 * frame["card_present"]
        + 1.5 * frame["merchant"].isin(["electronics", "travel"])
    )
    return frame, (risk + random.logistic(size=count) > 8.5).to_numpy(int)


def main() -> None:
    (past, was_fraud), (new, is_fraud) = payments(20_000, seed=1), payments(2_000, seed=2)
    model = XGBClassifier(n_estimators=60, max_depth=4, learning_rate=0.15, enable_categorical=True)
    model.fit(past.drop(columns="payment_id"), was_fraud)
    model.save_model(HERE / "fraud.ubj")
    new.to_csv(HERE / "payments.csv", index=False)
    auc = roc_auc_score(is_fraud, model.predict_proba(new.drop(columns="payment_id"))[:, 1])
    print(f"wrote fraud.ubj and payments.csv; AUC on the new payments: {auc:.3f}")


if __name__ == "__main__":
    main()
