"""What a launch shows in a terminal or a notebook."""
