"""One module for each kind of source. Each defines `SOURCE`, a subclass of `CollectorSource`."""
