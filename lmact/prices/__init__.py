"""What a model's requests cost.

`Prices` are what a user or a preset gives, `Rates` are the dollars per token on one day, and a
model's `Billing` turns requests into a `Cost`.
"""
