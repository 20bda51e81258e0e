"""Records to attempts: the parts of each log that belong to one launch, put together."""
