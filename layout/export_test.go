package layout

const ChecksumSize = checksumSize

// Seal appends the whole-record checksum of all that b holds.
func Seal(b []byte) []byte { return appendChecksum(b, checksum(b)) }
