"""The process that drives a back end. It needs neither the rest of the package nor its library."""
