"""What Dags add to the run loop: the Dag processor, the scheduler and the triggerer."""
