"""What can be measured: the table of workloads, and a folder for each."""
