"""Files in and out. The only package that imports format libraries."""
