// Package simulation tests the engine, drafts and groups together on a disk in memory that
// loses power and fails calls. It has only tests, in which a plain model judges what is left.
//
//   - TestCrashes runs a seeded workload, and kills the process or cuts the power at random calls.
//   - TestDeadLettersAndBackOff does the same to a group that rejects, returns, retries and discards, and steps the clock.
//   - TestDelaysAndDuplicates does so to a topic with delayed messages and unique keys.
//   - TestEachCallFails runs one scenario many times, with a different disk call failing in each.
//   - TestTopicsComeAndGoConcurrently makes, fills and deletes topics in several goroutines, and then cuts the power.
//   - TestSeedRepeats and TestModelObjectsToMissingSyncs check the simulation itself.
//
// To run them:
//
//	go test ./fusefs/internal/simulation                        # 1,000 crashes and the rest
//	go test ./fusefs/internal/simulation -v -crashes 200000     # a long run
//	go test ./fusefs/internal/simulation -run Crashes -seed 42  # one run again
//	go test ./fusefs/internal/simulation -v -run DeadLetters -dead-letter-seeds 20000
//	go test ./fusefs/internal/simulation -v -run Delays -delay-seeds 20000
package simulation
