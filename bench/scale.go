package main

func scaleRows() []row { return nil }
