"""From a recipe to stages, and from stages to a Snakemake run."""
