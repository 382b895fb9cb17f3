// Package simulation tests the engine, drafts and groups together on a disk in memory that
// loses power and fails calls. It has only tests, in which a plain model judges what is left.
//
//	go test ./internal/simulation                        # 1,000 crashes and the fault sweep
//	go test ./internal/simulation -v -crashes 100000     # a long run
//	go test ./internal/simulation -run Crashes -seed 42  # one run again
package simulation
