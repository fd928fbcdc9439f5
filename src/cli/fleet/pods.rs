//! Finds the pods that `--pods` means, and the port of each.

use std::net::SocketAddr;

use serde_json::Value;

use super::kubectl;
use super::replica::{PodName, Replica};
use crate::cli::input::url::Url;
use crate::error::{Error, Result};

const DEFAULT_PORT: u16 = 9334;

#[derive(Clone, Debug)]
pub(super) struct PodSelector {
    /// A DNS label, so it is safe in a path and in a pattern.
    namespace: String,
    labels: String,
}

impl PodSelector {
    /// A label's key may have a slash of its own, so the first one counts.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        match text.split_once('/') {
            Some((namespace, labels)) if !namespace.is_empty() && namespace.bytes().all(is_allowed) => {
                Ok(Self { namespace: namespace.to_owned(), labels: labels.to_owned() })
            }
            _ => Err(Error::invalid_option("it does not begin with a namespace and a slash")
                .with_fix("write it like shop/app=cart, or shop/ for every pod there")),
        }
    }

    /// Without those that have finished their work.
    pub(super) fn list(&self) -> Result<Vec<Value>> {
        let (namespace, labels) =
            (format!("--namespace={}", self.namespace), format!("--selector={}", self.labels));
        let json =
            kubectl::output(&["get", "pods", &namespace, &labels, "--output=json", "--request-timeout=60s"])?;
        let list = serde_json::from_slice::<Value>(&json).ok();
        let Some(Value::Array(mut pods)) = list.and_then(|mut list| list.get_mut("items").map(Value::take))
        else {
            return Err(Error::invalid_data("kubectl gave no list of pods")
                .with_fix("check what `kubectl get pods --output=json` prints"));
        };
        pods.retain(|pod| pod["status"]["phase"] != "Succeeded");
        if pods.is_empty() {
            return Err(Error::unavailable(format!(
                "no pod in {} matches {:?}",
                self.namespace, self.labels
            ))
            .with_fix(format!("see `kubectl get pods {namespace} --show-labels`")));
        }
        Ok(pods)
    }

    /// Matches all that is asked of the API server's proxy.
    pub(super) fn paths_pattern(&self) -> String {
        format!("^/api/v1/namespaces/{}/pods/[^/]+/proxy/(leaks|flamegraph)$", self.namespace)
    }

    pub(super) fn replica(&self, pod: &Value, proxy: SocketAddr) -> Replica {
        let (name, port) = (pod["metadata"]["name"].as_str().unwrap_or_default(), port_of(pod));
        let namespace = self.namespace.clone();
        let url = format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy");
        let address = match why_it_is_down(pod) {
            Some(why) => Err(Error::unavailable(why).with_fix("see `kubectl describe pod`")),
            None => Url::parse_argument(&format!("http://{proxy}{url}")),
        };
        Replica { url, pod: Some(PodName { namespace, name: name.to_owned(), port }), address }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// The port named `heaplens`, or else that of `HEAPLENS_LISTEN`.
fn port_of(pod: &Value) -> u16 {
    let named = |list: &'static str, name: &'static str| {
        let all = items(&pod["spec"]["containers"]).flat_map(move |container| items(&container[list]));
        all.filter(move |item| item["name"] == name)
    };
    let declared =
        named("ports", "heaplens").find_map(|port| port["containerPort"].as_u64()?.try_into().ok());
    let listened =
        named("env", "HEAPLENS_LISTEN").find_map(|it| it["value"].as_str()?.rsplit(':').next()?.parse().ok());
    declared.or(listened).unwrap_or(DEFAULT_PORT)
}

/// A container that waits may be only a sidecar, so a pod is asked as long as any other does not.
fn why_it_is_down(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    let phase = status["phase"].as_str().unwrap_or("Unknown");
    if phase != "Running" {
        let reason = status["reason"].as_str().map(|reason| format!(" ({reason})"));
        return Some(format!("the pod is {phase}{}", reason.unwrap_or_default()));
    }
    let mut containers = items(&status["containerStatuses"]);
    let first =
        containers.clone().next().filter(|_| containers.all(|it| it["state"]["waiting"].is_object()))?;
    let reason = first["state"]["waiting"]["reason"].as_str().unwrap_or("a wait");
    let end = first["lastState"]["terminated"]["reason"].as_str().map(|end| format!(" after it was {end}"));
    Some(format!("the pod is in {reason}{}", end.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_namespace_ends_at_the_first_slash() {
        let selector = PodSelector::parse("shop/app.kubernetes.io/name=cart,tier in (a,b)").unwrap();
        assert_eq!(
            [selector.namespace, selector.labels],
            ["shop", "app.kubernetes.io/name=cart,tier in (a,b)"]
        );
        for text in ["app=cart", "app.kubernetes.io/name=cart", "/app=cart", ".*/a"] {
            assert!(PodSelector::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_port_is_the_named_one_or_the_variables_or_the_usual() {
        let port =
            |container: Value| port_of(&json!({"spec": {"containers": [{"name": "proxy"}, container]}}));
        let env = json!([{"name": "HEAPLENS_LISTEN", "value": "[::]:7001"}]);
        let ports =
            json!([{"name": "http", "containerPort": 80}, {"name": "heaplens", "containerPort": 7002}]);
        assert_eq!(
            [json!({"env": env, "ports": ports}), json!({"env": env}), json!({})].map(port),
            [7002, 7001, 9334]
        );
    }

    #[test]
    fn a_pod_that_cannot_answer_says_why() {
        let why = |status: Value| why_it_is_down(&json!({"status": status}));
        assert_eq!(
            why(json!({"phase": "Failed", "reason": "Evicted"})).unwrap(),
            "the pod is Failed (Evicted)"
        );
        let killed = json!({
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"reason": "OOMKilled"}},
        });
        assert_eq!(
            why(json!({"phase": "Running", "containerStatuses": [killed]})).unwrap(),
            "the pod is in CrashLoopBackOff after it was OOMKilled"
        );
        assert_eq!(
            why(json!({"phase": "Running", "containerStatuses": [killed, {"state": {"running": {}}}]})),
            None
        );
    }
}
