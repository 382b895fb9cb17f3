package admin

import (
	"context"
	"slices"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/route"
)

// Manages implements backend.Capabilities.Manages.
func (t *Topics) Manages(ctx context.Context, broker string) error {
	return CheckScope(ctx, t.Brokers, t.Cluster, broker)
}

// CheckScope fails for a broker outside a cluster. An empty name stands for every cluster.
func CheckScope(ctx context.Context, client *brokers.Client, cluster, broker string) error {
	known, err := client.List(ctx)
	if b, listed := known[broker]; listed && cluster != "" && b.Cluster != cluster {
		return errElsewhere(broker, b.Cluster, cluster)
	}
	return err
}

func errElsewhere(what, cluster, own string) error {
	return backend.Errorf(backend.ErrOtherCluster, "%s is in the cluster %s, and this mount changes only %s; mount with --cluster %[2]s", what, cluster, own)
}

// clustersOf returns, in order, the clusters that have a topic of that name. Name servers give them one route.
func clustersOf(known brokers.Map, r *route.Route) (clusters []string) {
	for broker := range r.Data {
		clusters = append(clusters, known[broker].Cluster)
	}
	slices.Sort(clusters)
	return slices.Compact(clusters)
}

// clusterFor returns the one cluster in which a topic may be changed.
func (t *Topics) clusterFor(known brokers.Map, r *route.Route) (string, error) {
	switch clusters := clustersOf(known, r); {
	case t.Cluster != "":
		return t.Cluster, nil
	case len(clusters) > 1:
		return "", backend.Errorf(backend.ErrInvalid, "several clusters have a topic %q; say which to change with --cluster, one of %q", r.Topic, clusters)
	default:
		return clusters[0], nil
	}
}
