package fusefs

// groupsRow is the groups/ directory.
func (t *tree) groupsRow() *row { return &row{mode: modeDir, cache: cacheFixed} }
