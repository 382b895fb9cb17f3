// Bench measures mqfs, through a mount, beside its peers and the limits of the machine. See README.md.
//
// To add a [row] to the table, return it from one of the lists that [allRows] joins. Its plan sets up what the
// rounds share and returns the [side]s: mqfs first, then the yardsticks, each with its target. In every round the
// sides are measured in that order, and each must check that the work was really done. A ratio is the first side's
// figure over a yardstick's in the same round.
//
// A [bench] makes directories and starts mqfs, the null file system and the peers. Whatever a plan makes lasts until
// its row ends, and whatever a measurement makes, until it returns. Every daemon counts towards the memory row.
// Rows run in namespaces of their own, with loopback as the only network.
package main
