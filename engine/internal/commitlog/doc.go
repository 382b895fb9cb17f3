// Package commitlog keeps RocketMQ's CommitLog, the one append-only log that holds the messages
// of all topics. The store's queues and indexes only point into it, and can be rebuilt from it.
//
// The log is split into segments: files of one size, each named for its first log offset.
// A record holds one message, and never spans segments. When the next record does not fit,
// the segment is sealed with a blank, an 8-byte marker that claims the rest of it.
// The last record is followed by zeros, and nothing else marks the log's end.
//
// Where deleted messages were, there may be hollow padding: records whose bodies are holes in the file.
//
// A record is sound if its lengths add up, its checksum matches and it names the offset at which
// it lies. A [Scanner] returns only sound records, and reports any other place as a [Fault].
// The caller decides whether that is the end, a torn write or damage.
//
// The ordering rules:
//   - Reserve comes before Write, so that a full disk refuses a record as a whole.
//   - The next segment is created before the full one is sealed, so that a failure leaves the end where it was.
//   - Only Sync makes writes durable. A crash may keep any of the unsynced ones and lose the others,
//     so recovery must Truncate the log at its end before anything is appended.
package commitlog
