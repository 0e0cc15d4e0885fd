"""What the prototypes see: filters, context, bias field, field of view."""
