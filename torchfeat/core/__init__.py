"""What every stage stands on: the base class, checks, batch streams, fitting statistics, fusion and saving."""
