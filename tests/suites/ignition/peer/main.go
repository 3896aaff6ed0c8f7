// Command peer stands at both ends of an Ignition config of specification 2.3.
//
//	peer kubeadm SECRET   prints a first control plane's config, by the kubeadm provider's own code
//	peer translate        turns one on standard input into 3.0, which Debian's Ignition reads
package main

import (
	"encoding/json"
	"io"
	"log"
	"os"
	"slices"

	"github.com/coreos/ign-converter/translate/v23tov30"
	"github.com/coreos/ignition/config/v2_3"
	"github.com/coreos/ignition/config/v2_3/types"
	api "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	"sigs.k8s.io/cluster-api/bootstrap/kubeadm/pkg/cloudinit"
	"sigs.k8s.io/cluster-api/bootstrap/kubeadm/pkg/ignition"
	"sigs.k8s.io/cluster-api/util/secret"
)

// As CAPZ's Flatcar templates do, this names kubeadm.service a second time.
const additional = `
systemd:
  units:
  - name: kubeadm.service
    dropins:
    - name: 10-order.conf
      contents: |
        [Unit]
        After=containerd.service
`

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func kubeadm(hidden string) []byte {
	certificates := secret.NewCertificatesForInitialControlPlane(&api.ClusterConfiguration{})
	must(0, certificates.Generate())
	config, _, err := ignition.NewInitControlPlane(&ignition.ControlPlaneInput{
		Ignition: &api.IgnitionSpec{
			ContainerLinuxConfig: api.ContainerLinuxConfig{AdditionalConfig: additional},
		},
		ControlPlaneInput: &cloudinit.ControlPlaneInput{
			Certificates:         certificates,
			ClusterConfiguration: "kind: ClusterConfiguration",
			InitConfiguration:    "kind: InitConfiguration\ncertificateKey: " + hidden,
			BaseUserData: cloudinit.BaseUserData{
				PreKubeadmCommands:  []string{"test -n " + hidden},
				PostKubeadmCommands: []string{"echo after-kubeadm >>/var/ran"},
				AdditionalFiles: []api.File{{
					Path:        "/etc/kubernetes/azure.json",
					Owner:       "root:root",
					Permissions: "0644",
					Content:     `{"aadClientSecret": "` + hidden + `"}`,
				}},
				Users: []api.User{{
					Name:         "capi",
					Sudo:         "ALL=(ALL) NOPASSWD:ALL",
					Passwd:       "$6$salt$" + hidden,
					LockPassword: new(false),
				}},
			},
		},
	})
	return must(config, err)
}

// Flatcar's Ignition uses a fork of this converter, which also merges repeated units.
func translate(text []byte) []byte {
	config, _, err := v2_3.Parse(text)
	must(0, err)
	var units []types.Unit
	for _, unit := range config.Systemd.Units {
		at := slices.IndexFunc(units, func(other types.Unit) bool { return other.Name == unit.Name })
		if at < 0 {
			units = append(units, unit)
		} else {
			units[at].Dropins = append(units[at].Dropins, unit.Dropins...)
		}
	}
	config.Systemd.Units = units
	return must(json.Marshal(must(v23tov30.Translate(config, map[string]string{}))))
}

func main() {
	if os.Args[1] == "kubeadm" {
		must(os.Stdout.Write(kubeadm(os.Args[2])))
	} else {
		must(os.Stdout.Write(translate(must(io.ReadAll(os.Stdin)))))
	}
}
