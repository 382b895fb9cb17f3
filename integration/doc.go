// Package integration tests the built mqfs binary through kernel mounts, with real shells and tools.
//
// Each file in testdata is a testscript that runs in a directory of its own, with mqfs on its PATH.
// Those in testdata/store need a store. The others also run on a RocketMQ cluster, under the tag rocketmq.
// Those in testdata/programs run under the tag programs, and share the functions of helpers.bash; see docs/programs.md.
// Besides testscript's commands, it has these:
//
//	mount [FLAG...] DIR    serve ./store, or what --store or --config names; stdout is what mqfs said
//	unmount DIR            run mqfs unmount, and expect the daemon to end well
//	crash DIR              kill -9 the daemon, which leaves a stale mount
//	signal NAME DIR        send a signal such as TERM, and expect the daemon to end well
//	bash CODE, dash CODE   run shell code that stops at the first failure; ! expects one
//	prints TEXT CODE       expect bash code to print exactly TEXT, in which \n and the like are Go's escapes
//	errno NAME CODE        expect bash code to fail with the message of an errno such as EBUSY
//	exits N CODE           expect bash code to end with that exit code
//	eventually CODE        repeat bash code until it succeeds
//
// On a cluster, mount serves that instead, writable unless told --read-only, and ignores --segment-size.
// The conditions [store] and [cluster] mark where the two differ. $Q, also as ${Q} in TEXT, is what precedes
// a queue's number in its name; $CONFIG is RocketMQ's config directory, and $STATE is that of mqfs's own files.
//
// The condition [root] holds for root. A Go test gets the commands from newSandbox. Every command has
// a time limit, and whatever is still mounted in a test's directory is removed when the test ends.
// Without FUSE the tests are skipped, or fail if CI is "true".
//
// Three tests go further when asked. The first, like TestFullExt4, needs root, mkfs.ext4 and a loop device.
//
//	go test ./integration -run PowerCuts -cuts 200
//	go test ./integration -run Soak -soak 5m
//	go test ./integration -run Limits -slow-limits -timeout 20m
package integration
