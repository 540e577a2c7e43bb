# No logger. The log file and metrics.json are still written.
{}
