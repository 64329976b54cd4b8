"use strict";
{
    const INTERVAL = 5000;
    const PATIENCE = 30000;
    const live = document.getElementById("pubsub-live");

    async function fetchFigures() {
        // A redirect leads to the login page.
        const options = {redirect: "error", signal: AbortSignal.timeout(PATIENCE)};
        const response = await fetch("?refresh", options);
        if (!response.ok) {
            throw new Error(response.statusText);
        }
        return response.text();
    }

    // Keeps the reader's place: the focused link, and how far the table is scrolled.
    function show(html) {
        const focused = [...live.querySelectorAll("a")].indexOf(document.activeElement);
        const left = live.querySelector(".pubsub-scroll")?.scrollLeft;
        live.innerHTML = html;
        live.querySelectorAll("a")[focused]?.focus({preventScroll: true});
        live.querySelector(".pubsub-scroll")?.scrollTo({left});
    }

    async function refresh() {
        const selection = getSelection();
        const copying = !selection.isCollapsed && live.contains(selection.anchorNode);
        if (!document.hidden && !copying) {
            const stale = document.getElementById("pubsub-stale");
            try {
                show(await fetchFigures());
                stale.hidden = true;
            } catch {
                stale.hidden = false;
            }
        }
        setTimeout(refresh, INTERVAL);
    }

    if (live) {
        setTimeout(refresh, INTERVAL);
    }

    document.getElementById("pubsub-toggle")?.addEventListener("change", ({target}) => {
        for (const box of target.form.querySelectorAll("[name=position]")) {
            box.checked = target.checked;
        }
    });
}
