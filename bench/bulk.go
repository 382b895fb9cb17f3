package main

func bulkRows() []row { return nil }
