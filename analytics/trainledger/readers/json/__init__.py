"""JSON as readers take it: record by record (`document`), or flat objects as frames (`frames`)."""
