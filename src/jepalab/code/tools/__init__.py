"""What a trained code run is used for. One file a command."""
