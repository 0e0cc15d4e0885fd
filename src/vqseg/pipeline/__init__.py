"""The library's jobs, on files, arrays or objects. Command, viewer and batch all call these."""
