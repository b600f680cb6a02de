"""With no engine or cluster, each container's settings are given to a plain process."""

import json
import re
import shutil
from pathlib import Path

import kubernetes_validate
import yaml
from support import CONFIG, FUELCAST, NATS_SERVER, Case, free_address, get, run

VERSIONS = ["0.1", "0.2"]
KUBERNETES_RELEASES = ["1.30", "1.37"]


class Deployment(Case):
    def start_publisher(self, env, files=(), **local):
        """Returns its HTTP address, and the folder that stands for its mounted counters."""
        address, counters = free_address(), self.folder / f"counters-{len(self.started)}"
        counters.mkdir()
        for name, value in files:
            (counters / name).write_text(value)
        self.start(FUELCAST, "run", env=env | local | {"HTTP_ADDR": address, "ENV_FILE": str(counters)})
        return address, counters

    def assert_serves(self, args, env, ports, **local):
        """`ports` are the container's private and public one. Returns the address that stands for the first."""
        self.assertEqual([env["HTTP_ADDR"], env["SERVE_ADDR"]], [f"0.0.0.0:{port}" for port in ports])
        private, public = free_address(), free_address()
        self.start(FUELCAST, *args, env=env | local | {"HTTP_ADDR": private, "SERVE_ADDR": public})
        block = self.eventually(lambda: get(public, f"/v{env['API_VERSION']}/blocks/1"))
        self.assertEqual(json.loads(block)["height"], 1)
        return private

    def assert_versions_are_apart(self, publishers):
        """Both publish, and a raise in the first one's counters reaches only that one."""

        def seen():
            reports = [json.loads(get(address, "/status")) for address, _ in publishers]
            return [
                (report["version"], {(of["state"], (of["counters"] or {}).get("all")) for of in report["streams"]})
                for report in reports
            ]

        def expected(*counts):
            return [(version, {("live", count)}) for version, count in zip(VERSIONS, counts)]

        self.eventually(lambda: self.assertEqual(seen(), expected(0, 0)))
        (publishers[0][1] / "ALL_REPUBLISH_COUNT").write_text("1")
        self.eventually(lambda: self.assertEqual(seen(), expected(1, 0)))


class Compose(Deployment):
    def services(self, folder, node):
        passwords = {"PUBLISHER_PASSWORD": "writing-secret", "SERVE_PASSWORD": "second", "DAPP_PASSWORD": "third"}
        env = {"FUEL_NODE_URL": node, "HOME": str(self.folder), **passwords}
        resolved = run("docker-compose", "--file", folder / "compose.yaml", "config", "--format=json", env=env)
        return json.loads(resolved)["services"]

    def test_the_service_gets_none_of_the_publishers_secrets(self):
        folder = shutil.copytree(CONFIG, self.folder / "config")
        with (folder / "fuelcast.env").open("a") as file:
            file.write("AWS_SECRET_ACCESS_KEY=archive-secret\nFUEL_NODE_HEADER=Key: header-secret\n")
        services = self.services(folder, "http://user:node-secret@node")

        def secrets(name):
            return set(re.findall(r"(\w+)-secret", json.dumps(services[name]["environment"])))

        self.assertEqual(secrets("fuelcast-0-1"), {"writing", "archive", "header", "node"})
        self.assertEqual(secrets("serve-0-1"), set())
        self.assertEqual([volume.get("read_only") for volume in services["serve-0-1"]["volumes"]], [True])
        published = [port["host_ip"] for service in services.values() for port in service["ports"]]
        self.assertEqual(set(published), {"127.0.0.1"})

    def test_runs_two_versions_side_by_side(self):
        _, node = self.start_dev(STREAMS="blocks")
        services = self.services(CONFIG, node)

        def mounted_at(service, target):
            (source,) = [volume["source"] for volume in service["volumes"] if volume["target"] == target]
            return source

        nats, nats_address = services.pop("nats"), free_address()
        main = Path(mounted_at(nats, nats["command"][-1])).read_text()
        included = re.search(r"^include (.*)$", main, re.MULTILINE)[1]
        config = Path(mounted_at(nats, str(Path(nats["command"][-1]).with_name(included)))).read_text()
        store = re.search(r'store_dir: "(.*)"', config)[1]
        self.assertEqual(mounted_at(nats, store), "nats")
        self.assertNotIn("0.0.0.0", config)
        websocket = free_address()
        main = main.replace(f"0.0.0.0:{nats['ports'][1]['target']}", websocket)
        self.assertNotIn("0.0.0.0", main)
        (self.folder / included).write_text(config.replace(store, str(self.folder)))
        (self.folder / "main.conf").write_text(f"{main}listen: {nats_address}\n")
        log = self.start(NATS_SERVER, *nats["command"][:-1], self.folder / "main.conf", env=nats["environment"])
        self.eventually(lambda: self.assertIn(f"ws://{websocket}", log.read_text()))

        publishers, own, serve = [], [], services.pop("serve-0-1")
        for _, service in sorted(services.items()):
            env, (port,) = service["environment"], service["ports"]
            self.assertEqual(env["HTTP_ADDR"], f"0.0.0.0:{port['target']}")
            self.assertEqual(env["NATS_URL"], f"nats://nats:{nats['ports'][0]['target']}")
            own.append((mounted_at(service, env["ENV_FILE"]), f"{port['host_ip']}:{port['published']}"))
            publishers.append(self.start_publisher(env, NATS_URL=f"nats://{nats_address}"))
        self.assertEqual([folder for folder, _ in own], [str(CONFIG / "counters" / version) for version in VERSIONS])
        (scraped,) = yaml.safe_load((CONFIG / "prometheus/prometheus.yaml").read_text())["scrape_configs"]
        private = [address for _, address in own] + ["{host_ip}:{published}".format(**serve["ports"][0])]
        self.assertEqual(private, scraped["static_configs"][0]["targets"])
        self.assert_versions_are_apart(publishers)
        ports = [port["target"] for port in serve["ports"]]
        self.assert_serves(serve["command"], serve["environment"], ports, NATS_URL=f"nats://{nats_address}")


def rendered(version):
    """By kind. The names of the service's kinds start with `serve `."""
    manifests = yaml.safe_load_all(run("kubectl", "kustomize", CONFIG / "kubernetes" / version))
    return {"serve " * ("-serve-" in one["metadata"]["name"]) + one["kind"]: one for one in manifests}


def container_of(deployment):
    """Its container, that one's variables, and its ports by name."""
    pod = deployment["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    fields = {f"metadata.labels['{name}']": value for name, value in pod["metadata"]["labels"].items()}
    env = {one["name"]: one.get("value") or fields[one["valueFrom"]["fieldRef"]["fieldPath"]] for one in container["env"]}
    return container, env, {port["name"]: port["containerPort"] for port in container["ports"]}


class Kubernetes(Deployment):
    def test_manifests_fit_the_schemas(self):
        for version in VERSIONS:
            for manifest in rendered(version).values():
                for release in KUBERNETES_RELEASES:
                    kubernetes_validate.validate(manifest, release, strict=True)

    def test_versions_and_roles_share_no_object_and_no_pod(self):
        all_versions = [rendered(version) for version in VERSIONS]
        names = [(one["kind"], one["metadata"]["name"]) for version in all_versions for one in version.values()]
        self.assertEqual(len(set(names)), len(names))
        roles = [(of[f"{role}Deployment"], of[f"{role}Service"]) for of in all_versions for role in ["", "serve "]]
        for own, service in roles:
            for other, _ in roles:
                labels = other["spec"]["template"]["metadata"]["labels"]
                for selector in service["spec"]["selector"], own["spec"]["selector"]["matchLabels"]:
                    self.assertEqual(selector.items() <= labels.items(), own is other)

    def test_the_service_shares_no_secret_with_the_publisher(self):
        for manifests in map(rendered, VERSIONS):
            secrets = [container_of(manifests[f"{role}Deployment"])[0]["envFrom"] for role in ["", "serve "]]
            self.assertEqual(secrets, [[{"secretRef": {"name": name}}] for name in ["fuelcast", "fuelcast-serve"]])

    def test_the_service_answers_dapps_and_its_probes(self):
        nats, _ = self.start_dev(STREAMS="blocks")
        container, env, ports = container_of(rendered(VERSIONS[0])["serve Deployment"])
        private = self.assert_serves(container["args"], env, [ports["http"], ports["api"]], NATS_URL=nats)
        for probe in container["livenessProbe"]["httpGet"], container["readinessProbe"]["httpGet"]:
            self.assertEqual(probe["port"], "http")
            get(private, probe["path"])

    def test_pods_answer_their_probes_and_follow_their_own_counters(self):
        nats, node = self.start_dev(STREAMS="blocks", BUCKET_PREFIX="other")
        publishers = []
        for manifests in map(rendered, VERSIONS):
            pod, counters = manifests["Deployment"]["spec"]["template"], manifests["ConfigMap"]
            container, env, ports = container_of(manifests["Deployment"])

            (mount,) = [mount for mount in container["volumeMounts"] if mount["mountPath"] == env["ENV_FILE"]]
            self.assertFalse(mount.keys() & {"subPath", "subPathExpr"})
            volume = {"name": mount["name"], "configMap": {"name": counters["metadata"]["name"]}}
            self.assertIn(volume, pod["spec"]["volumes"])

            address, folder = self.start_publisher(env, counters["data"].items(), NATS_URL=nats, FUEL_NODE_URL=node)
            publishers.append((address, folder))
            # Liveness must not depend on NATS or the node, as /readyz does.
            self.assertEqual(container["livenessProbe"]["httpGet"]["path"], "/healthz")
            for probe in container["livenessProbe"]["httpGet"], container["readinessProbe"]["httpGet"]:
                self.assertEqual(env["HTTP_ADDR"], f"0.0.0.0:{ports[probe['port']]}")
                self.eventually(lambda: get(address, probe["path"]))
        self.assert_versions_are_apart(publishers)
