// Package keyindex keeps RocketMQ's Index, a hash table on disk from a message's keys to its log offset.
//
// An Index file is a header, an array of slots and an array of entries. An entry holds the hash of one
// key and the offset of its record. Entries are appended in log order, and numbered from 1. A hash
// picks a slot, which holds the number of its newest entry, and each entry holds the number of the one
// before it: that list is the slot's chain. When a file is full the next one starts, with empty slots.
// Keys can share a hash, so a lookup yields only candidates. The numbers of slots and entries are
// the file's shape, which it does not record.
//
// The format has no checksum, so a flipped bit would hide keys without a sign. For each Index file,
// mqfs keeps a file of the same name in another directory, with a check byte for each slot and entry.
//
// A writer writes entries at once, but keeps the newest file's slots in memory. [Index.Persist] syncs
// the entries, then the slots that point to them, then the header that counts them. So whatever a
// power cut leaves, each chain on disk leads back to the last checkpoint, and [Index.Restore] can
// rewind its slot to there.
//
// No entry is ever removed from a file. [Index.Copy] writes those that are still wanted to a new one, which
// [Index.Replace] puts in the place of the old. It has a name of its own, so a name always means the same entries.
package keyindex
