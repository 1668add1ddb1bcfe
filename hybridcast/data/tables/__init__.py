"""Tables without time: their columns, their splits and their datamodule."""
