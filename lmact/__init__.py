"""The LMAct benchmark."""
