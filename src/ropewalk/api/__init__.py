"""What joins several jobs without a DAG."""
