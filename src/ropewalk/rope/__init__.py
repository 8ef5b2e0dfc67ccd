"""Maps: their formulas, their regimes and their Hugging Face spelling."""
