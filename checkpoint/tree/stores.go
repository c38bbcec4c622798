package tree

import "slices"

// The folders in which container engines keep their images and containers, as the layers of overlays.
const (
	DockerStore     = "/var/lib/docker"
	ContainerdStore = "/var/lib/containerd"
	PodmanStore     = "/var/lib/containers/storage"
)

// ContainerStores lists them.
var ContainerStores = []string{DockerStore, ContainerdStore, PodmanStore}

// InContainerStore reports whether a path lies below one of the [ContainerStores].
func InContainerStore(path string) bool {
	return slices.ContainsFunc(ContainerStores, func(store string) bool { return Below(path, store) })
}
