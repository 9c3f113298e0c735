"""One file for each model that `kvstore check --model` offers."""
