"""Forecasting: the methods, the choice among them, and the backtest."""
