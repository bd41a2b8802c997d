"""The tensor graph: primitives over symbolic sizes, and the index arithmetic behind them."""
