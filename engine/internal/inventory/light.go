package inventory

import (
	"strings"

	"mqfs/engine/internal/queuetable"
	"mqfs/layout"
)

// IsLightQueue tells a light queue from an ordinary topic that was given such a name.
func (inv *Inventory) IsLightQueue(name string) (bool, error) {
	if !strings.HasPrefix(name, layout.LightQueuePrefix) {
		return false, nil
	}
	last, err := queuetable.NewTopic(inv.files, name, 0, 0, 1).Queues[0].LastOnDisk()
	if err != nil {
		return false, err
	}
	if r, ok, _ := inv.files.RecordAt(last.LogOffset); ok && last.Valid() {
		if string(r.Topic()) == name {
			return false, nil
		}
		if r.InLightQueue(name) {
			return true, nil
		}
	}
	_, ours := inv.Catalog.Topics[name]
	return inv.BrokerWroteLast() && !ours, nil // its records have expired
}
