// Light or dark. It follows the system until the reader chooses.

const KEY = "jetjobs.theme";
const THEMES = ["system", "light", "dark"];

export const theme = () => THEMES.find((name) => name === localStorage.getItem(KEY)) ?? THEMES[0];

export function nextTheme() {
  localStorage.setItem(KEY, THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
  apply();
}

function apply() {
  document.documentElement.dataset.theme = theme();
}

apply();
