// Shows only the fields that apply. One with an error always shows, or it could not be mended.

{
  const data = document.getElementById("conditions");
  const [form, conditions] = [data.closest("form"), JSON.parse(data.textContent)];

  function holds([name, values]) {
    const input = form.elements[name];
    return values.includes(input.type === "checkbox" && !input.checked ? "" : input.value);
  }

  function update() {
    for (const [name, condition] of Object.entries(conditions)) {
      const part = document.getElementById(`${name}-group`) ?? form.querySelector(`.field-row:has(> .field-${name})`);
      if (part) part.hidden = !Object.entries(condition).every(holds) && !part.querySelector(".errorlist");
    }
    for (const section of form.querySelectorAll("fieldset:has(.field-row)")) {
      section.hidden = !section.querySelector(".field-row:not([hidden])");
    }
  }

  form.addEventListener("change", update);
  addEventListener("pageshow", update); // Going back restores the fields without an event.
  update();
}
