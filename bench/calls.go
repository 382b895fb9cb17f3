package main

func callRows() []row { return nil }
