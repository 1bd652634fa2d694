"""The Hydra application, through which a launch gets Hydra's sweepers, launchers and callbacks."""
