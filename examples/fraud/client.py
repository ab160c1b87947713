"""Asks the fraud model about two payments, as a checkout service would. `train.py` says how to serve it."""

import json
import sys
from urllib.request import Request, urlopen

PAYMENTS = [
    {
        "payment_id": "lunch",
        "amount": 12.5,
        "account_age_days": 900,
        "payments_last_hour": 0,
        "card_present": True,
        "merchant": "grocery",
    },
    {
        "payment_id": "laptop",
        "amount": 1899.0,
        "account_age_days": None,
        "payments_last_hour": 3,
        "card_present": False,
        "merchant": "electronics",
    },
]


def main(address: str = "127.0.0.1:8000") -> None:
    body = json.dumps({"instances": PAYMENTS}).encode()
    request = Request(f"http://{address}/v1/models/fraud:predict", body, {"Content-Type": "application/json"})
    with urlopen(request) as answer:
        predictions = json.load(answer)["predictions"]
    for payment, prediction in zip(PAYMENTS, predictions):
        print(f"{payment['payment_id']}: {prediction['probabilities'][1]:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
