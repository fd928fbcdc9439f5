// What the report page adds with script: links under a prefix, the summary as text, and exact tracking.
(() => {
  // A service mounted at /debug/heap may be asked for its page without the last slash.
  if (location.protocol.startsWith("http") && !/\/$|\.html?$/.test(location.pathname)) {
    document.head.append(Object.assign(document.createElement("base"), { href: `${location.origin}${location.pathname}/` }));
  }

  /** @type {(selector: string, within?: ParentNode) => string} */
  const textOf = (selector, within = document) => within.querySelector(selector)?.textContent ?? "";

  const summary = () => {
    const suspects = Array.from(document.querySelectorAll("#suspects tbody tr"), (row) => {
      const [live, , rate, time] = Array.from(row.children, (cell) => cell.textContent).slice(2);
      return `• ${textOf("summary", row)}: ${live} live, ${rate} for ${time}`;
    });
    const heading = `heaplens: ${textOf("header .subject")}, ${textOf("header time")}`;
    return [heading, textOf("h1"), textOf("#details-of-verdict"), ...suspects.slice(0, 5), textOf("#peak.spike span"), textOf("#memory p")].filter(Boolean).join("\n");
  };

  const copy = document.getElementById("copy");
  if (copy) {
    copy.hidden = false;
    copy.addEventListener("click", () => {
      // navigator.clipboard needs https or localhost, and a pod's address is neither.
      document.addEventListener("copy", (event) => {
        event.clipboardData?.setData("text/plain", summary());
        event.preventDefault();
      }, { once: true });
      copy.textContent = document.execCommand("copy") ? "Copied" : "The browser refused";
    });
  }

  const tracking = document.getElementById("tracking");
  const [form, input, button, status] = ["form", "input", "button", "[role=status]"].map((part) => tracking?.querySelector(part));
  if (!tracking || !form || !(input instanceof HTMLInputElement) || !button || !status) return;
  let isActive = false;

  /** @type {(path: string, method: string) => Promise<Response>} */
  const ask = (path, method) => {
    // fetch refuses a URL that holds the password which the page was opened with.
    const url = Object.assign(new URL(path, document.baseURI), { username: "", password: "" });
    return fetch(url, { method });
  };

  /** @type {(active: boolean, message: string) => void} */
  const show = (active, message) => {
    isActive = input.disabled = active;
    button.textContent = active ? "Stop" : "Start";
    status.textContent = message;
  };

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const path = isActive ? "tracking/stop" : `tracking/start?min_alloc_size=${encodeURIComponent(input.value)}`;
    try {
      const response = await ask(path, "POST");
      if (response.ok) show(!isActive, isActive ? "Stopped. The result stays readable." : "Tracking.");
      else show(isActive, await response.text());
    } catch {
      show(isActive, "The service does not answer.");
    }
  });

  ask("tracking?format=json", "GET")
    .then((response) => (response.ok ? response.json() : {}))
    .then((/** @type {{active?: boolean}} */ state) => state.active && show(true, "Tracking."))
    .catch(() => {})
    .finally(() => { tracking.hidden = false; });
})();
