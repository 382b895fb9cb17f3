package runs

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"path/filepath"
	"slices"

	"mqfs/backend"
	"mqfs/internal/journal"
)

// A Row is what the user of some runs saves, with the list of them.
type Row interface{ Listed() []Info }

// A Manifest is a Dir, and a journal whose rows say which of its runs are in use.
// Neither is made until it is needed. Its user must not call its own methods concurrently.
type Manifest[R Row] struct {
	*Dir
	state backend.State
	path  string
	table *journal.Table[R] // nil while there is no file
}

func journalPath(state backend.State, name string) string {
	return filepath.Join(state.Dir, name+".journal")
}

// OpenManifest opens the directory of that name, and the journal beside it. If rows are lost, it calls damaged.
func OpenManifest[R Row](state backend.State, name string, damaged func(error)) (_ *Manifest[R], err error) {
	m := &Manifest[R]{state: state, path: journalPath(state, name)}
	if _, err = state.FS.Stat(m.path); err == nil {
		m.table, err = journal.Open[R](state.Spare, m.path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if m.table != nil && m.table.Damaged() > 0 {
		damaged(fmt.Errorf("%s has %d unreadable changes", m.path, m.table.Damaged()))
	}
	var listed []Info
	for _, row := range m.All() {
		listed = append(listed, row.Listed()...)
	}
	if m.Dir, err = OpenDir(state.FS, filepath.Join(state.Dir, name), listed); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// LoadRows reads the rows of a Manifest that another process writes.
func LoadRows[R Row](state backend.State, name string) (map[string]R, error) {
	rows, _, err := journal.Load[R](state.FS, journalPath(state, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return rows, err
}

// All yields the rows in key order.
func (m *Manifest[R]) All() iter.Seq2[string, R] {
	if m.table == nil {
		return maps.All(map[string]R(nil))
	}
	return m.table.All()
}

// Save durably replaces rows, or with nil deletes them, and removes the runs that they no longer list.
// After an error some rows may have changed.
func (m *Manifest[R]) Save(rows map[string]*R) (err error) {
	if m.table == nil {
		if m.table, err = journal.Open[R](m.state.Spare, m.path); err != nil {
			return err
		}
	}
	var obsolete []Info
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		old, _ := m.table.Get(key)
		var listed []Info
		if row := rows[key]; row == nil {
			err = m.table.Delete(key)
		} else {
			listed, err = (*row).Listed(), m.table.Put(key, *row)
		}
		if err != nil {
			break
		}
		obsolete = append(obsolete, slices.DeleteFunc(slices.Clone(old.Listed()), func(i Info) bool { return slices.Contains(listed, i) })...)
	}
	if err := m.table.Sync(); err != nil {
		return fmt.Errorf("syncing %s: %v", m.path, err) // not wrapped, as it must not pass for a shortage that will end
	}
	m.Remove(obsolete)
	return err
}

// Close closes the journal.
func (m *Manifest[R]) Close() error {
	if m.table == nil {
		return nil
	}
	return m.table.Close()
}
