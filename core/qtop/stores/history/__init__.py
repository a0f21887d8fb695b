"""What happened: figures by period, each task's usual run time, and alerts from start to end."""
