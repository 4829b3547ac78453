"""What each kind of record should do, if calls came one at a time and nothing ever failed."""
