"""An OpenAI-compatible proxy that makes a model report both sides when its sources disagree."""
