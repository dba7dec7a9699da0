// Where the reader left the page of each run, and of the folder. A reload does not forget it.

const places = JSON.parse(sessionStorage[location.pathname] ?? "{}");

const sections = () => [...document.querySelectorAll("main:not([hidden]) :is(.card[id], #families, #discoveries)")];

// Its `state` and `address`, if the page of this run has been shown.
export const placeOf = (run) => places[`run ${run ?? ""}`];

// The first card in sight is noted, since those above it grow as their pictures come.
export function notePlace(state, address) {
  const card = scrollY ? sections().find((each) => each.getBoundingClientRect().bottom > 0) : null;
  places[`run ${state.run ?? ""}`] = { state, address, card: card?.id, top: card?.getBoundingClientRect().top, scrolled: scrollY };
  sessionStorage[location.pathname] = JSON.stringify(places);
}

export function scrollBack(run) {
  const { card, top, scrolled = 0 } = placeOf(run) ?? {};
  const found = sections().find(({ id, clientHeight }) => id === card && clientHeight);
  scrollTo(0, found ? scrollY + found.getBoundingClientRect().top - top : scrolled);
}
