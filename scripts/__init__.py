"""Commands that make the data which the package ships. Run them from the checkout."""
