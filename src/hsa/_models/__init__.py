"""The trained models: their parameters in weights/, and their provenance in manifest.json."""
