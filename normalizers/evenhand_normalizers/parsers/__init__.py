"""One module for each syntax. A parser accepts only what it can render exactly."""
