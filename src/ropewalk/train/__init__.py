"""Fine-tuning one rung."""
