"use strict";
{
    const INTERVAL = 5000;
    const PATIENCE = 30000;
    const LONGEST_SEARCH = 1000;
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

    // Rows come and go, so a link is known by its row and its address.
    function nameOf(link) {
        return `${link.closest("[data-row]")?.dataset.row} ${link.href}`;
    }

    // Keeps the reader's place: the focused link, and how far the table is scrolled.
    function show(html) {
        const focused = live.contains(document.activeElement) && nameOf(document.activeElement);
        const left = live.querySelector(".pubsub-scroll")?.scrollLeft;
        live.innerHTML = html;
        [...live.querySelectorAll("a")].find(link => nameOf(link) === focused)?.focus({preventScroll: true});
        live.querySelector(".pubsub-scroll")?.scrollTo({left});
    }

    function isCopying() {
        const selection = getSelection();
        return !selection.isCollapsed && selection.containsNode(live, true);
    }

    async function refresh() {
        if (!document.hidden && !isCopying()) {
            const stale = document.getElementById("pubsub-stale");
            try {
                const html = await fetchFigures();
                if (!isCopying()) {
                    show(html);
                }
                stale.hidden = true;
            } catch {
                stale.hidden = false;
            }
        }
        setTimeout(refresh, INTERVAL);
    }

    if (live) {
        setTimeout(refresh, INTERVAL);
        document.addEventListener("selectionchange", () => {
            document.getElementById("pubsub-held").hidden = !isCopying();
        });
    }

    // A page that Back brings out of the browser's memory has old rows, and a form that is spent.
    addEventListener("pageshow", ({persisted}) => persisted && location.reload());

    // Servers refuse a long address. The end of a pasted traceback says the most.
    document.getElementById("pubsub-search")?.addEventListener("submit", ({target}) => {
        target.q.value = [...target.q.value].slice(-LONGEST_SEARCH).join("");
    });

    document.getElementById("pubsub-toggle")?.addEventListener("change", ({target}) => {
        for (const box of target.form.querySelectorAll("[name=message]")) {
            box.checked = target.checked;
        }
    });
}
