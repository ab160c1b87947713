"""Runs the files of scikit-learn, XGBoost and LightGBM."""
